;;; agentdb.el --- Recorded values and costs beside an agent's source  -*- lexical-binding: t -*-

;; Package-Requires: ((emacs "30.1"))

;;; Commentary:

;; Eglot runs one server for a buffer, so this puts your Python server and
;; `agentdb lsp' behind rass, a multiplexer (pip install rassumfrassum).
;; Keep agentdb_rass.py in the same folder as this file.
;;
;;   (load "/path/to/agentdb/lsp/editors/emacs/agentdb.el")
;;   (agentdb-eglot-beside "pyright-langserver" "--stdio")

;;; Code:

(require 'eglot)

(defvar agentdb-path "agentdb"
  "The agentdb command: a name on variable `exec-path', or a path.")

(defconst agentdb--preset
  (expand-file-name "agentdb_rass.py" (file-name-directory (or load-file-name buffer-file-name))))

(defclass agentdb-server (eglot-lsp-server) ()
  :documentation "A Python server and agentdb, behind rass.")

;; Eglot would otherwise show the last run's hints until the text changes.
(cl-defmethod eglot-client-capabilities ((_server agentdb-server))
  "Add the refreshing of hints to what Eglot says it can do."
  (let ((all (copy-tree (cl-call-next-method))))
    (setf (plist-get (plist-get all :workspace) :inlayHint) '(:refreshSupport t))
    all))

(cl-defmethod eglot-handle-request
  ((server agentdb-server) (_method (eql workspace/inlayHint/refresh)) &rest _)
  "Fetch the hints again in each buffer of SERVER."
  (dolist (buffer (eglot--managed-buffers server))
    (eglot--when-live-buffer buffer
      (when eglot-inlay-hints-mode
        (eglot--widening (eglot--update-hints-1 (point-min) (point-max)))))))

(defun agentdb--contact (python-server)
  "What Eglot should start: PYTHON-SERVER, with agentdb if that can be had."
  (let ((missing (seq-remove #'executable-find (list agentdb-path "rass"))))
    (if (not missing)
        `(agentdb-server "rass" "--log-level" "warn" ,agentdb--preset
                         "--" ,@python-server "--" ,(executable-find agentdb-path) "lsp")
      (message "agentdb is off: cannot find %s" (string-join missing " or "))
      python-server)))

(defun agentdb-eglot-beside (&rest python-server)
  "Have Eglot run agentdb beside PYTHON-SERVER, a program and its arguments."
  (add-to-list 'eglot-server-programs
               (cons '(python-mode python-ts-mode)
                     (lambda (&rest _) (agentdb--contact python-server)))))

(provide 'agentdb)
;;; agentdb.el ends here
